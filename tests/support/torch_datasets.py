"""The dataset of docs/episodes.md, in a module that a spawned worker can import."""

from torch.utils.data import IterableDataset, get_worker_info


class Transitions(IterableDataset):
    def __init__(self, store, query):
        self.store, self.query, self.epoch = store, query, 0

    def __iter__(self):
        worker = get_worker_info()
        shard = (worker.id, worker.num_workers) if worker else None
        return self.store.read_transitions(self.query, batch_size=256, shuffle=True, seed=self.epoch, shard=shard)
