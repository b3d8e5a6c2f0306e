# Table IV: the vote with one filter or none, at 10% attackers.
extends: star-fl/fmnist
attack: {fraction: 0.1}
sweep:
  grid:
    stages:
      No attack: {attack: none, defense: fedavg}
      No defense: {defense: fedavg}
      Spatial and vote: {defense: {temporal: false}}
      Temporal and vote: {defense: {spatial: false}}
      Vote alone: {defense: {spatial: false, temporal: false}}
    seed: [0, 1, 2]
  metrics: [MA, BA, ASR, FPR, FNR]
  published:
    - {stages: Spatial and vote, MA: 91.34, BA: 97.6, ASR: 2.8}
    - {stages: Temporal and vote, MA: 91.29, BA: 97.89, ASR: 2.7}
    - {stages: Vote alone, MA: 91.32, BA: 96.79, ASR: 1.3}
