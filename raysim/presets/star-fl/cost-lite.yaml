# The costs on the lite protocol, for a CPU.
extends: [star-fl/cost, star-fl/fmnist-lite]
