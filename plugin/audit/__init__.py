"""The audit log: its hash chain, signed checkpoints, searches, PS3.15 messages, and the tallies of the reports."""

from pulmonode.plugin.audit.chain import Action, Link, record
from pulmonode.plugin.audit.verification import Verdict, verify

__all__ = ["Action", "Link", "Verdict", "record", "verify"]
