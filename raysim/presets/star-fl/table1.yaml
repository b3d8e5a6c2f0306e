# Table I: STAR-FL against 10, 20 and 30% attackers.
extends: star-fl/fmnist
sweep:
  grid:
    attackers:
      No attack, FedAvg: {attack: none, defense: fedavg}
      No attack: {attack: none}
      10%: {attack.fraction: 0.1}
      20%: {attack.fraction: 0.2}
      30%: {attack.fraction: 0.3}
    seed: [0, 1, 2]
  metrics: [MA, BA, ASR, FPR, FNR]
  published:
    - {attackers: 10%, MA: 91.49, BA: 97.5, ASR: 2.3}
    - {attackers: 20%, MA: 90.94, BA: 97.1, ASR: 2.9}
    - {attackers: 30%, MA: 89.96, BA: 96.8, ASR: 3.6}
