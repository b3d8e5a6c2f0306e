# Table I on CIFAR-10.
extends: [star-fl/table1, star-fl/cifar10]
sweep:
  published:
    - {attackers: 10%, MA: 74.63, BA: 57.7, ASR: 3.2}
    - {attackers: 20%, MA: 74.61, BA: 59.4, ASR: 3.9}
    - {attackers: 30%, MA: 72.58, BA: 52.6, ASR: 4.1}
