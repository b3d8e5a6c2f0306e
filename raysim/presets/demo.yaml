# STAR-FL against a backdoor on 8×8 digits: seconds long, and no download.
rounds: 30
data: {name: digits}
model: {name: mlp, hidden: [64]}
clients: {count: 20, per_round: 10}
train: {epochs: 5, batch_size: 32, lr: 0.05, momentum: 0.9}
attack: {name: badnets, fraction: 0.3, every: 3, source: 5, target: 7}
defense: {name: star-fl}
