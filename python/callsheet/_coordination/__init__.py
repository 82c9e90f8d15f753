"""Locks, semaphores, events, queues and variables that a whole cluster shares.

Objects of one kind and one name are the same, and all can be pickled. Their state is in the scheduler and its
journal. A task lends out its slot while it waits for one of them.
"""

from callsheet._coordination.signals import Event, Lock, MultiLock, Semaphore
from callsheet._coordination.values import Queue, Variable

__all__ = ["Event", "Lock", "MultiLock", "Queue", "Semaphore", "Variable"]
