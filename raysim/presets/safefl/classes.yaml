# SafeFL where each client holds three classes.
extends: safefl/fmnist
partition: {name: classes, per_client: 3}
