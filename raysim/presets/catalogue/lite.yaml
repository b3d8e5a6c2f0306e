# The lite protocol cut to one local epoch, with attackers that strike in every round.
extends: star-fl/fmnist-lite
eval_every: 0
data: {holdout: 100}
train: {epochs: 1}
attack: {every: 1}
