"""The ledger's tables as they are now. `migrations` brings a file to this form."""

from sqlalchemy import JSON, Column, Float, ForeignKey, Integer, MetaData, Table, Text

REVISION = "0004"

metadata = MetaData()

sweeps = Table(
    "sweeps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created", Float, nullable=False),
    Column("touched", Float, nullable=False),
    Column("record", Text, nullable=False),  # A SweepRecord, as JSON
)

trials = Table(
    "trials",
    metadata,
    Column("sweep", Text, ForeignKey("sweeps.id"), primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("route", JSON, nullable=False),
    Column("status", Text, nullable=False),
    Column("record", Text, nullable=False),  # The rest of a Trial, as JSON
)

builds = Table(
    "builds",
    metadata,
    Column("key", Text, primary_key=True),
    Column("engine_sha256", Text, nullable=False),
    Column("model_sha256", Text, nullable=False),
    Column("refused", JSON, nullable=False),
)

queue = Table(
    "queue",
    metadata,
    Column("sweep", Text, ForeignKey("sweeps.id"), primary_key=True),
    Column("device", Text, nullable=False),
    Column("place", Integer, nullable=False),
    Column("phase", Text, nullable=False),
    Column("error", Text),
    Column("baseline", Text, primary_key=True),
    Column("outcome", Text),
)
