# Table V on the lite protocol, for a CPU.
extends: [star-fl/table5, star-fl/fmnist-lite]
