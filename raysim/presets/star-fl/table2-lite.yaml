# Table II on the lite protocol, for a CPU.
extends: [star-fl/table2, star-fl/fmnist-lite]
