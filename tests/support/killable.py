"""`tune` on the scripted back end, sent SIGKILL at a chosen point.

python -m support.killable PHASE OCCURRENCE DELAY_S ARGUMENT...
"""

import itertools
import os
import signal
import sys
import threading

from sqlalchemy import Engine, event

from routetune.cli import main
from routetune.workers.process import Worker
from support import scripted

phase, occurrence, delay_s, *arguments = sys.argv[1:]
seen, start = itertools.count(1), Worker.start


def reach(point):
    if point == phase and next(seen) == int(occurrence):
        timer = threading.Timer(float(delay_s), os.kill, (os.getpid(), signal.SIGKILL))
        timer.start()
        if point == "committing":
            timer.join()


def start_and_reach(worker, order):
    start(worker, order)
    if order.job.doing == "building":
        reach("building")
    elif order.job.doing == "being timed":
        reach("finals" if isinstance(order.affinity, int) else "timing")


@event.listens_for(Engine, "after_cursor_execute")
def on_statement(connection, cursor, statement, *rest):
    if statement.startswith("INSERT INTO trials"):
        reach("committing")


Worker.start = start_and_reach
scripted.install()
main(arguments)
