# Table II: STAR-FL beside other defenses, at 30% attackers.
extends: star-fl/fmnist
sweep:
  grid:
    method:
      No attack: {attack: none, defense: fedavg}
      FedAvg: {defense: fedavg}
      RFA: {defense: rfa}
      Trimmed mean: {defense: trimmed-mean}
      Median: {defense: median}
      RLR: {defense: rlr}
      FoolsGold: {defense: foolsgold}
      STAR-FL: {}
    seed: [0, 1, 2]
  metrics: [MA, ASR, FPR, FNR]
  published:
    - {method: No attack, MA: 92.52}
    - {method: FedAvg, MA: 92.33, ASR: 100}
    - {method: RFA, MA: 92.41, ASR: 100}
    - {method: Trimmed mean, MA: 92.29, ASR: 99.5}
    - {method: Median, MA: 91.31, ASR: 77.4}
    - {method: RLR, MA: 90.98, ASR: 48.6}
    - {method: FoolsGold, MA: 91.88, ASR: 39.5}
    - {method: STAR-FL, MA: 89.96, ASR: 3.6}
