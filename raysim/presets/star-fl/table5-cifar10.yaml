# Table V on CIFAR-10.
extends: [star-fl/table5, star-fl/cifar10]
sweep:
  published:
    - {partition.alpha: 0.5, attackers: 10%, MA: 46.15, ASR: 3.2}
    - {partition.alpha: 0.5, attackers: 20%, MA: 42.19, ASR: 7.8}
    - {partition.alpha: 0.5, attackers: 30%, MA: 42.68, ASR: 13.0}
    - {partition.alpha: 1.0, attackers: 10%, MA: 58.05, ASR: 8.4}
    - {partition.alpha: 1.0, attackers: 20%, MA: 52.43, ASR: 11.6}
    - {partition.alpha: 1.0, attackers: 30%, MA: 56.33, ASR: 10.6}
