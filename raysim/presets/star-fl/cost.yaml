# Time, peak memory and bytes sent for each defense of Table II.
extends: star-fl/fmnist
trace_memory: true
sweep:
  grid:
    defense: [fedavg, rfa, trimmed-mean, median, rlr, foolsgold, star-fl]
  metrics: [Round s, Defense ms, Defense MB, Sent MB]
  parallel: 1
