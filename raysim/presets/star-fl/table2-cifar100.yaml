# Table II on CIFAR-100.
extends: [star-fl/table2, star-fl/cifar100]
sweep:
  published:
    - {method: No attack, MA: 59.31}
    - {method: FedAvg, MA: 59.25, ASR: 52}
    - {method: RFA, MA: 55.68, ASR: 47}
    - {method: Trimmed mean, MA: 57.90, ASR: 44}
    - {method: Median, MA: 42.81, ASR: 34}
    - {method: RLR, MA: 51.73, ASR: 21}
    - {method: FoolsGold, MA: 57.83, ASR: 43}
    - {method: STAR-FL, MA: 53.62, ASR: 7}
