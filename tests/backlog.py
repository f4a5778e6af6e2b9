"""Large backlogs, made quickly by copying the rows of one real study."""

from pydicom import uid
from sqlalchemy import inspect

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import DeliveryState, Retrieval, RetrievalOrigin, Study
from pulmonode.plugin.workflow.results import jobs


def copy_of(row, **changes):
    columns = inspect(type(row)).column_attrs
    plain = [column.key for column in columns if column.key != "id" and not column.columns[0].foreign_keys]
    return type(row)(**{key: getattr(row, key) for key in plain} | changes)


def waiting_back_fills(database, study_id, count):
    """Jobs whose studies have no images, so that each is over at once when it does run."""
    with database.write() as session:
        original = session.get(Study, study_id)
        with session.no_autoflush:
            for number in range(count):
                session.add(study := copy_of(original, uid=uid.generate_uid(), patient_id=f"OLD-{number}"))
                fetched = {"hold": True, "listed": "", "state": "done", "attempts": 1}
                session.add(Retrieval(study_uid=study.uid, origin=RetrievalOrigin.BACKFILL, **fetched))
                jobs.reopen(session, study, now())


def refused_deliveries(database, study_id, count):
    """Studies that each have a key image that the destination has refused once, and that is due again."""
    with database.write() as session:
        original = session.get(Study, study_id)
        revision = original.revisions[-1]
        image = next(item for item in revision.objects if item.kind == "ot")
        refused = {"state": DeliveryState.REFUSED, "due_at": now(), "refusals": 1, "delivered_at": None}
        with session.no_autoflush:
            for number in range(count):
                series = copy_of(revision.series)
                item = copy_of(image, sop_uid=uid.generate_uid(), deliveries=[copy_of(image.deliveries[0], **refused)])
                revisions = [copy_of(revision, series=series, objects=[item])]
                fields = {"uid": uid.generate_uid(), "patient_id": f"OLD-{number}", "images_at": None}
                session.add(copy_of(original, series=[series], revisions=revisions, **fields))
