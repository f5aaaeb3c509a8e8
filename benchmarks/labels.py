"""How the time of joining --labels grows from 100,000 rows to 1,000,000.

Run: python benchmarks/labels.py [ROWS]

It reads and joins two tables as MIMIC-CXR has them: one with a row for each image, and one with a
row for each study's folder. The images are only names, so listing and hashing are left out.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from lexiscope.jobs.ingest.joining.table_files import read_table_files
from lexiscope.jobs.ingest.joining.table_joins import join_tables
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.store.common.reporting import SILENT
from support import verdict


def join(count):
    """CPU seconds, and the process's peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        tables, rows = [Path(folder, "studies.csv"), Path(folder, "images.csv")], []
        with tables[0].open("w") as studies, tables[1].open("w") as images:
            print("subject_id,study_id,diagnosis", file=studies)
            print("dicom_id,study_id,subject_id,age,split", file=images)
            for n in range(count):
                subject, study, name = 10_000_000 + n // 6, 50_000_000 + n // 2, f"{n:08x}-a1"
                print(f"{name},{study},{subject},{n % 90},train", file=images)
                if n % 2 == 0:
                    print(f"{subject},{study},{study % 3}.0", file=studies)
                image_id = f"p{subject}/s{study}/{name}.jpg"
                rows.append(Entry(image_id, f"/data/{image_id}"))
        options, headers = (
            SourceOptions(labels=tables),
            SimpleNamespace(reader=None, reporter=SILENT),
        )
        started = time.process_time()
        rows, _ = join_tables(rows, "/data", read_table_files("/data", options), options, headers)
        seconds = time.process_time() - started
    assert all(row.label == str((50_000_000 + n // 2) % 3) for n, row in enumerate(rows))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    large, times = int(sys.argv[1]) if sys.argv[1:] else 1_000_000, []
    for count in (large // 10, large):
        with ProcessPoolExecutor(1) as process:
            seconds, peak = process.submit(join, count).result()
        times.append(seconds)
        print(f"{count:,} images: {seconds:.1f} CPU seconds, peak memory {peak / 1e6:,.0f} MB")
    print(verdict("Ten times the rows, in times the time", times[1] / times[0], at_most=12))
