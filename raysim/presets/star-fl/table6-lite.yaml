# Table VI on the lite protocol, for a CPU.
extends: [star-fl/table6, star-fl/fmnist-lite]
