# Table VI on CIFAR-10.
extends: [star-fl/table6, star-fl/cifar10]
sweep:
  published:
    - {attack: Model replacement, defense: star-fl, MA: 74.40, BA: 58.89, ASR: 3.3}
    - {attack: DBA, defense: star-fl, MA: 73.43, BA: 55.1, ASR: 5.1}
    - {attack: Both, defense: star-fl, MA: 75.54, BA: 58.79, ASR: 4.3}
    - {attack: Adaptive, defense: star-fl, MA: 75.86, BA: 62.8, ASR: 4.3}
