# Table V: STAR-FL's non-IID form on Dirichlet splits.
extends: star-fl/fmnist
partition: {name: dirichlet}
defense: {clusters: gap}
sweep:
  grid:
    partition.alpha: [0.5, 1.0]
    attackers:
      No attack, FedAvg: {attack: none, defense: fedavg}
      10%: {attack.fraction: 0.1}
      20%: {attack.fraction: 0.2}
      30%: {attack.fraction: 0.3}
      30%, FedAvg: {attack.fraction: 0.3, defense: fedavg}
    seed: [0, 1, 2]
  metrics: [MA, ASR, FPR, FNR]
  published:
    - {partition.alpha: 0.5, attackers: 10%, MA: 79.32, ASR: 2.5}
    - {partition.alpha: 0.5, attackers: 20%, MA: 78.16, ASR: 6.1}
    - {partition.alpha: 0.5, attackers: 30%, MA: 79.24, ASR: 20.1}
    - {partition.alpha: 1.0, attackers: 10%, MA: 88.91, ASR: 2.1}
    - {partition.alpha: 1.0, attackers: 20%, MA: 86.56, ASR: 4.1}
    - {partition.alpha: 1.0, attackers: 30%, MA: 88.24, ASR: 9.1}
