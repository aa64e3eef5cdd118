"""The service's queue also holds comparisons, so a sweep can have several tickets."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.rename_table("queue", "old_queue")
    op.create_table(
        "queue",
        sa.Column("sweep", sa.Text, sa.ForeignKey("sweeps.id"), primary_key=True),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("place", sa.Integer, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("baseline", sa.Text, primary_key=True),
        sa.Column("outcome", sa.Text),
    )
    op.execute(
        "INSERT INTO queue SELECT sweep, device, place, phase, error, '', NULL FROM old_queue"
    )
    op.drop_table("old_queue")
