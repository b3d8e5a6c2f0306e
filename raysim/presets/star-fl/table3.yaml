# Table III: the two filters without the vote, at 10% attackers.
extends: star-fl/fmnist
attack: {fraction: 0.1}
sweep:
  grid:
    stages:
      No attack: {attack: none, defense: fedavg}
      No defense: {defense: fedavg}
      Spatial: {defense: {temporal: false, vote: false}}
      Temporal: {defense: {spatial: false, vote: false}}
      Spatial and temporal: {defense: {vote: false}}
    seed: [0, 1, 2]
  metrics: [MA, BA, ASR, FPR, FNR]
  published:
    - {stages: Spatial, MA: 92.10, BA: 98.29, ASR: 2.0}
    - {stages: Temporal, MA: 92.18, BA: 98.79, ASR: 1.9}
    - {stages: Spatial and temporal, MA: 92.19, BA: 98.19, ASR: 2.6}
