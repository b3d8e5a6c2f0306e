# What 2 attackers of 10 gain by amplifying their updates under leave-one-out rewards, with and without the norm screen.
extends: contribution/fmnist
rounds: 10
eval_every: 0
clients: {label_noise: 0}
attack: {name: gradient-amplification, fraction: 0.2}
contribution: {name: leave-one-out}
sweep:
  grid:
    attack.factor: [1.1, 1.5, 2, 3, 5, 10, search]
    screen:
      FedAvg: {defense: fedavg}
      Screen: {defense: {name: norm-screen, f: 2}}
    seed: [0, 1, 2]
  metrics: [MA, Reward, Honest reward, FPR]
  columns: screen
