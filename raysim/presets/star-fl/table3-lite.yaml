# Table III on the lite protocol, for a CPU.
extends: [star-fl/table3, star-fl/fmnist-lite]
