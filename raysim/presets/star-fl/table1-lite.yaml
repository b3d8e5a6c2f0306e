# Table I on the lite protocol, for a CPU.
extends: [star-fl/table1, star-fl/fmnist-lite]
