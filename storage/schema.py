"""The ledger's tables as they are now. `migrations` brings a file to this form."""

from sqlalchemy import JSON, Column, Float, ForeignKey, Integer, MetaData, Table, Text

REVISION = "0001"

metadata = MetaData()

sweeps = Table(
    "sweeps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created", Float, nullable=False),
    Column("touched", Float, nullable=False),
    Column("identity", JSON, nullable=False),
    Column("request", Text, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("setup", JSON, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("finals", JSON(none_as_null=True)),
)

trials = Table(
    "trials",
    metadata,
    Column("sweep", Text, ForeignKey("sweeps.id"), primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("route", JSON, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("attempts", Integer, nullable=False),
    Column("loss", Float),
    Column("losses", JSON, nullable=False),
    Column("median_ms", Float),
    Column("p99_ms", Float),
    Column("throughput_qps", Float),
    Column("cost", Float),
    Column("engine_sha256", Text),
    Column("duplicate_of", Integer),
    Column("detail", JSON, nullable=False),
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
)
