"""Counts the allocations' events of a span of time by job and status, with Spark, from an archive in place.

    spark-submit examples/spark.py ARCHIVE/LOG-ID 2026-12-25T05:27:55Z 2026-12-25T05:28:15Z

The folder can be any that Spark reads, such as s3a://backups/annals/archive/LOG-ID.
"""

import sys
from datetime import datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f


def events_between(spark: SparkSession, folder: str, since: datetime, until: datetime) -> DataFrame:
    """Opens only the files whose manifests have such times. Within those, Spark skips row groups by itself."""
    manifests = spark.read.schema("Path string, Groups array<struct<Earliest timestamp, Latest timestamp>>").json(
        folder, pathGlobFilter="*.json"
    )
    overlapping = manifests.where(f.exists("Groups", lambda group: (group.Latest >= since) & (group.Earliest < until)))
    files = [f"{folder}/{manifest.Path.rsplit('/', 1)[-1]}" for manifest in overlapping.select("Path").collect()]
    print(f"reading {len(files)} of {manifests.count()} files", file=sys.stderr)
    if not files:
        sys.exit("the archive has no events of that time")
    return spark.read.parquet(*files).where((f.col("time") >= since) & (f.col("time") < until))


def main(folder: str, since: str, until: str) -> None:
    spark = SparkSession.builder.appName("annals").getOrCreate()
    events = events_between(spark, folder.rstrip("/"), datetime.fromisoformat(since), datetime.fromisoformat(until))
    fields = [f.get_json_object("payload", f"$.Allocation.{name}").alias(name) for name in ["JobID", "ClientStatus"]]
    counts = events.where(f.col("topic") == "Allocation").groupBy(*fields).count()
    for row in counts.orderBy("JobID", "ClientStatus").collect():
        print(*row, sep="|")


if __name__ == "__main__":
    main(*sys.argv[1:])
