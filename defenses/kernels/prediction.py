"""How far each update lies from a prediction made from the client's last one."""

import torch
from torch import Tensor

from raysim.defenses.kernels.matrix import BlockMatrix


def prediction_errors(matrix: BlockMatrix, previous: Tensor, slots: Tensor, shifts: Tensor, shift_of: Tensor) -> Tensor:
    """Give `‖previous[slots[i]] + shifts[shift_of[i]] − row_i‖` in float64, and store row i in that slot.

    `previous` may lie on the host.
    """
    slots, shift_of = slots.to(previous.device), shift_of.to(matrix.device)
    squares = torch.zeros(len(matrix), dtype=torch.float64, device=matrix.device)
    for rows, columns, piece in matrix.pieces():
        own = slots[rows.to(slots.device)]
        errors = previous[:, columns].index_select(0, own).to(matrix.device, torch.float64).sub_(piece)
        errors += shifts[:, columns] if len(shifts) == 1 else shifts[shift_of[rows], columns]
        squares[rows] += torch.linalg.vector_norm(errors, dim=1).square()
        previous[:, columns].index_copy_(0, own, piece.to(previous.device))
    return squares.sqrt()
