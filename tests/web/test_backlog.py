from tests.web.conftest import READ, client, serve


def test_every_waiting_job_is_listed_or_counted(project, queue):
    ids = [f"job é {n}" for n in range(10_001)]
    queue.publish_many({"id": each, "handler": "later"} for each in ids)
    _, port = serve(project)

    assert sorted(entry.job_id for entry in queue.history(status="queued")) == sorted(ids)
    with client(port, READ) as http:
        assert http.get("/api/v1/jobs").json()["total"] == len(ids)
        assert "8,001 more jobs in flight" in http.get("/jobs").text
