"""`submit` and `status`: a run's samples as shards, each in a batch job.

All state lies in one folder, which every node sees. `submission.py` freezes the study there and gives each missing
shard a job, `job.py` runs on the node, and `states.py` tells how far each is. A shard is an ordinary run with --shard
and --resume, so submitting again is always safe.
"""
