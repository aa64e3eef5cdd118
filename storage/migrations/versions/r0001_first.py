"""Sweeps, their trials, the builds that sweeps share, and the service's queue."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created", sa.Float, nullable=False),
        sa.Column("touched", sa.Float, nullable=False),
        sa.Column("identity", sa.JSON, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("setup", sa.JSON, nullable=False),
        sa.Column("notes", sa.JSON, nullable=False),
        sa.Column("finals", sa.JSON),
    )
    op.create_table(
        "trials",
        sa.Column("sweep", sa.Text, sa.ForeignKey("sweeps.id"), primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("route", sa.JSON, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("loss", sa.Float),
        sa.Column("losses", sa.JSON, nullable=False),
        sa.Column("median_ms", sa.Float),
        sa.Column("p99_ms", sa.Float),
        sa.Column("throughput_qps", sa.Float),
        sa.Column("cost", sa.Float),
        sa.Column("engine_sha256", sa.Text),
        sa.Column("duplicate_of", sa.Integer),
        sa.Column("detail", sa.JSON, nullable=False),
    )
    op.create_table(
        "builds",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("engine_sha256", sa.Text, nullable=False),
        sa.Column("model_sha256", sa.Text, nullable=False),
        sa.Column("refused", sa.JSON, nullable=False),
    )
    op.create_table(
        "queue",
        sa.Column("sweep", sa.Text, sa.ForeignKey("sweeps.id"), primary_key=True),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("place", sa.Integer, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
    )
