import threading

import cputune as ct


def raced(workload, **options):
    """Sweep to the end of the race, so that every row has run however slow the machine is."""
    stop = threading.Event()

    def progress(update):
        if update.stage in ("playoff", "confirming"):
            stop.set()

    return ct.sweep(workload, progress=progress, stop=stop, budget=600, timeout=300, **options)
