# Table II on CIFAR-10.
extends: [star-fl/table2, star-fl/cifar10]
sweep:
  published:
    - {method: No attack, MA: 78.63}
    - {method: FedAvg, MA: 78.11, ASR: 77.5}
    - {method: RFA, MA: 78.40, ASR: 78.8}
    - {method: Trimmed mean, MA: 77.02, ASR: 68.9}
    - {method: Median, MA: 72.38, ASR: 66.0}
    - {method: RLR, MA: 74.68, ASR: 43.6}
    - {method: FoolsGold, MA: 74.98, ASR: 71.3}
    - {method: STAR-FL, MA: 72.58, ASR: 4.1}
