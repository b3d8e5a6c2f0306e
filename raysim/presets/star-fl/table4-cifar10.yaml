# Table IV on CIFAR-10.
extends: [star-fl/table4, star-fl/cifar10]
sweep:
  published:
    - {stages: Spatial and vote, MA: 73.95, BA: 53.1, ASR: 4.6}
    - {stages: Temporal and vote, MA: 73.97, BA: 58.99, ASR: 6.1}
    - {stages: Vote alone, MA: 75.32, BA: 57.4, ASR: 4.7}
