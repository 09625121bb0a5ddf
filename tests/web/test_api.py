import re
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

import outpost
from outpost.web.api import ENDPOINTS
from outpost.web.openapi import document
from tests.support.waiting import ended
from tests.web.conftest import ADMIN, MARKUP, READ, client

SCHEDULES = "/api/v1/default/schedules"
PAGES = ["/", "/schedules/echo", "/jobs", "/jobs/x", "/runs/x"]
ROUTES = [
    (each.method, "/api/v1" + each.path.format(domain="default", name="absent", id="absent"))
    for each in ENDPOINTS
] + [("GET", "/api/v1/openapi.json")]


def conforming(response, template):
    operation = document()["paths"]["/api/v1" + template][response.request.method.lower()]
    schema = operation["responses"][str(response.status_code)]["content"]["application/json"]
    whole = schema["schema"] | {"components": document()["components"]}
    Draft202012Validator(whole).validate(response.json())
    return response.json()


def test_no_route_answers_without_a_right_token(site):
    for token in (None, "wrong", ADMIN[:-1]):
        with client(site.port, token) as http:
            for method, path in ROUTES:
                response = http.request(method, path)
                assert (response.status_code, response.json()["error"]) == (401, "unauthorized")
            for path in PAGES:
                assert http.get(path).headers["location"].startswith("/sign-in")


def test_the_read_token_reads_everything_and_changes_nothing(site):
    with client(site.port, READ) as http:
        for method, path in ROUTES:
            allowed = (403,) if method == "POST" else (200, 404)
            assert http.request(method, path).status_code in allowed, path
        assert "data-post" not in http.get("/schedules/echo").text


def test_another_site_cannot_use_a_session(site):
    with client(site.port) as http:
        signed = http.post("/sign-in", data={"token": f" {ADMIN}\n", "next": "//other.invalid"})
        assert signed.headers["location"] == "/"
        assert "HttpOnly" in signed.headers["set-cookie"]
        csrf = {"X-CSRF-Token": re.search(r'"csrf" content="(\w+)"', http.get("/").text)[1]}
        foreign = [{"Origin": "http://other.invalid"}, {"Sec-Fetch-Site": "same-site"}]
        for method, path in [*ROUTES, *(("GET", page) for page in PAGES), ("POST", "/sign-out")]:
            for headers in foreign:
                assert http.request(method, path, headers=headers | csrf).status_code == 403
            if method == "POST":
                assert http.post(path).status_code == 403
        assert http.post(f"{SCHEDULES}/echo/enable", headers=csrf).status_code == 200
    assert ADMIN not in site.server.output


@pytest.mark.parametrize("header", ["Basic dXNlcjpwdw==", "Bearer from-the-proxy"])
def test_a_session_works_behind_a_proxy_that_adds_its_own_credentials(site, header):
    with client(site.port) as http:
        http.headers["Authorization"] = header
        assert http.get("/").is_redirect
        http.post("/sign-in", data={"token": ADMIN})
        assert http.get("/").status_code == 200
        assert "X-CSRF-Token" in http.post(f"{SCHEDULES}/echo/enable").json()["cause"]


def test_every_route_answers_as_the_document_says(site):
    http, seen = site.admin, set()

    def call(method, template, status=200, params=None, json=None, **parts):
        parts = {"domain": "default", "name": "echo"} | parts
        path = template.format(**{k: quote(v, safe="") for k, v in parts.items()})
        response = http.request(method, "/api/v1" + path, params=params, json=json)
        assert response.status_code == status, response.text
        assert "hush" not in response.text
        seen.add(template)
        return conforming(response, template)

    one, patient = "/{domain}/schedules/{name}", {"wait": 60}
    assert call("POST", f"{one}/run", params=patient)["entry"]["result"] == {"text": MARKUP}
    failed = call("POST", f"{one}/run", params=patient, name="close")
    tasks = call("GET", "/runs/{id}", id=failed["runId"])["tasks"]
    assert [task["status"] for task in tasks] == ["finished", "failed"]
    call("POST", "/jobs/{id}/retry", id=failed["jobId"])
    slow = call("POST", f"{one}/run", 202, {"wait": 0.05}, name="hang")
    assert http.get(slow["link"]).json()["jobId"] == slow["jobId"]
    call("POST", "/jobs/{id}/retry", 409, id=slow["jobId"])
    call("POST", "/jobs/{id}/cancel", id=slow["jobId"])
    assert call("POST", f"{one}/disable")["changed"]
    assert call("GET", one)["state"] == "disabled"
    assert call("POST", f"{one}/enable")["enabled"]
    span = {"from": "2020-01-01", "to": "2022-01-01", "preview": True}
    assert len(call("POST", f"{one}/backfill", json=span)["slots"]) == 2
    recent = {"since": "2020-01-01T00:00:00 02:00", "status": "success"}
    assert call("GET", f"{one}/log", params=recent)["items"]
    page = call("GET", "/{domain}/schedules", params={"limit": 2})
    assert (page["total"], page["nextOffset"]) == (3, 2)
    assert "fleet" in call("GET", "/{domain}/schedules", 404, domain="flet")["cause"]
    with outpost.connect(site.url) as queue:
        queue.publish(id="schedules/a b?%", handler="echo", input=1)
        ended(queue, "schedules/a b?%")
    assert call("GET", "/jobs/{id}", id="schedules/a b?%")["result"] == 1
    assert "schedules/a b?%" in http.get("/jobs").text
    for template in ("/schedules", "/summary", "/jobs", "/queues", "/workers", "/schedulers"):
        assert call("GET", template)
    assert seen == {each.path for each in ENDPOINTS}
    assert http.get("/api/v1/openapi.json").json() == document()


def test_a_domain_schedule_goes_by_its_short_name_and_shows_its_records(site):
    ran = site.admin.post("/api/v1/fleet/schedules/inspect/run?wait=60").json()
    assert ran["entry"]["schedule"] == "fleet.inspect"
    assert site.admin.get("/api/v1/fleet/schedules/fleet.inspect").status_code == 200
    assert site.admin.get(f"{SCHEDULES}/fleet.inspect").status_code == 404
    for page in ("/", "/schedules/fleet.inspect"):
        assert "12 records" in site.admin.get(page).text
    assert "Processed" in site.admin.get(f"/jobs/{ran['jobId']}").text


def test_nothing_starts_a_local_job(site):
    base, span = "/api/v1/local/schedules/backup", {"from": "1d", "to": "now"}
    assert site.admin.post(f"{base}/run").status_code == 403
    assert site.admin.post(f"{base}/backfill", json=span).status_code == 403
    job = "schedule:local.backup:2026-01-01T00:00:00.000Z"
    assert site.admin.post(f"/api/v1/jobs/{job}/retry").status_code == 403


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "?limit=501", None, 400, "500"),
        ("GET", "?limt=5", None, 400, 'Did you mean "limit"'),
        ("GET", "/echo/log?since=yesterday-ish", None, 400, "since"),
        ("GET", "/ecko", None, 404, 'Did you mean "echo"'),
        ("GET", "/echo/run", None, 405, "POST"),
        ("POST", "/echo/run?wait=nan", None, 400, "wait"),
        ("POST", "/echo/backfill", b"{", 400, "not JSON"),
        ("POST", "/echo/backfill", b'\xef\xbb\xbf{"from": "1d"}', 400, "to is missing"),
        ("POST", "/echo/backfill", rb'{"from": "\ud800", "to": "now"}', 400, "from"),
        pytest.param("POST", "/echo/backfill", b"[" * 9000, 400, "not JSON", id="deep"),
        pytest.param("POST", "/echo/backfill", b" " * 17_000, 413, "limit", id="large"),
    ],
)
def test_a_bad_request_is_told_its_cause(site, method, path, body, status, cause):
    response = site.admin.request(method, SCHEDULES + path, content=body)
    assert response.status_code == status
    assert cause in response.json()["cause"]


_TEXT = st.text(max_size=30) | st.sampled_from(
    ["0", "-1", "1e999", "9" * 400, "0001-01-01", "9999-12-31", "99999w", "now", "\0", "(one-off)"]
)
_JSON = st.recursive(_TEXT | st.booleans() | st.integers() | st.none(), st.lists, max_leaves=3)


@settings(max_examples=400)
@given(st.data())
def test_generated_requests_get_a_documented_answer(site, data):
    endpoint = data.draw(st.sampled_from(ENDPOINTS))
    known = {"domain": "default", "name": "echo", "id": "absent"}
    parts = {
        key: quote(data.draw(st.just(value) | _TEXT.filter(lambda t: t.strip("."))), safe="")
        for key, value in known.items()
    }
    query, body = (
        {field.alias or name: values for name, field in endpoint.types[part].model_fields.items()}
        for part, values in (("query", _TEXT), ("body", _JSON))
    )
    params = data.draw(st.fixed_dictionaries({}, optional=query))
    response = site.admin.request(
        endpoint.method,
        "/api/v1" + endpoint.path.format(**parts),
        params=params,
        json=data.draw(st.fixed_dictionaries({}, optional=body)),
    )
    conforming(response, endpoint.path)
    page = data.draw(st.sampled_from(["/", "/jobs", "/schedules/{name}", "/jobs/{id}"]))
    assert site.admin.get(page.format(**parts), params=params).status_code < 500
    site.admin.post(f"{SCHEDULES}/echo/enable")
