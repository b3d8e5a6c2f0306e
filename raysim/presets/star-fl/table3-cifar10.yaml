# Table III on CIFAR-10.
extends: [star-fl/table3, star-fl/cifar10]
sweep:
  published:
    - {stages: Spatial, MA: 78.22, BA: 69.2, ASR: 4.6}
    - {stages: Temporal, MA: 78.26, BA: 67.69, ASR: 6.5}
    - {stages: Spatial and temporal, MA: 78.01, BA: 63.8, ASR: 4.2}
