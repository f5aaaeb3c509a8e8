"""The embed job's last step. FAISS is imported only when there is something to index."""

from lexiscope.store.common.reporting import Reporter
from lexiscope.store.index_state import index_state, is_large
from lexiscope.store.runs import Run
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS
from lexiscope.store.writer import Writer


def keep_index(writer: Writer, model: str, run: Run, reporter: Reporter, *, rebuild: bool) -> None:
    total = IMAGE_AXIS.count(writer.snapshot, model)
    if not is_large(IMAGE_AXIS.held(writer.snapshot, model)):
        if rebuild:
            reporter.note(f"{model} has too few images to need an index")
        return
    if not rebuild and (state := index_state(writer.snapshot, model)):
        unmeasured = state["text_recall"] is None and TEXT_AXIS.held(writer.snapshot, model)
        if state["vectors"] == total and not unmeasured:
            return
    from lexiscope.jobs.embed.indexing import update_index

    with run.stage("index"), writer.transaction("index") as transaction:
        update_index(transaction, model, reporter, rebuild=rebuild)
