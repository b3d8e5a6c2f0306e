# Both forms of SafeFL against single and hybrid attacks, and with random inputs in place of its learned set.
extends: safefl/fmnist
sweep:
  grid:
    attack:
      No attack: {attack: none}
      Trim: {attack: fang-trim}
      Scaling: {attack: model-replacement}
      DBA: {attack: dba}
      Trim and DBA: {attack: {name: hybrid, groups: [fang-trim, dba]}}
      Scaling and DBA: {attack: {name: hybrid, groups: [model-replacement, dba]}}
    defense:
      FedAvg: {defense: fedavg}
      CL: {defense: safefl-cl}
      ML: {defense: safefl-ml}
      CL random: {defense: {name: safefl-cl, iterations: 0}}
      ML random: {defense: {name: safefl-ml, iterations: 0}}
  metrics: [MA, ASR, DACC, Later DACC, Later FPR, Later FNR]
