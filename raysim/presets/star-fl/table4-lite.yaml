# Table IV on the lite protocol, for a CPU.
extends: [star-fl/table4, star-fl/fmnist-lite]
