"""The audit log: its hash chain, signed checkpoints, searches, and PS3.15 messages."""

from pulmonode.plugin.audit.chain import Action, Link, Verdict, record, verify

__all__ = ["Action", "Link", "Verdict", "record", "verify"]
