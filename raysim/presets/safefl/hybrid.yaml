# SafeFL against two groups of attackers at once: the Trim attack and the distributed backdoor.
extends: safefl/fmnist
attack: {name: hybrid, groups: [fang-trim, dba]}
