"""Credentials reach neither the log nor anything that is made from it."""

import json
from pathlib import Path

import pytest
from cloudai_trees import Sweep, write_config
from helpers import HEADER, cli, column, write

from trajstore import credentials, labels
from trajstore.log.position import Position
from trajstore.log.reader import LogReader

SECRET = "s3cr3t-made-up-value"


def stored_text(store):
    """Every event of the log, uncompressed."""
    return repr([frame.events() for frame in LogReader(store.path / "log", Position()).frames()])


@pytest.mark.parametrize(
    "name",
    [
        *("HF_TOKEN", "hf_token", "DB_PASSWORD", "MY_SERVICE_TOKEN", "S3_KEY", "api_key", "server.apiKey"),
        *("--auth-token", "PGPASSWORD", "SSHPASS", "ACCESSTOKEN"),
    ],
)
def test_secret_names(name):
    assert credentials.mask({name: "abcdef"}) != {name: "abcdef"}


@pytest.mark.parametrize(
    "setting",
    [
        {"MAX_TOKENS": "4096"},
        {"max_new_tokens": 128},
        {"TOKENIZERS_PARALLELISM": "false"},
        {"tokenizer": "meta-llama/Llama-3.1-8B"},
        {"eos_token": "<|end_of_text|>"},
        {"PAD_TOKEN": "<pad>"},
        {"HF_TOKEN_PATH": "/home/x/token"},
        {"PASSWORD_FILE": "/run/secrets/db"},
        {"USE_AUTH_TOKEN": "true"},
        {"sort_key": "length"},
        {"key": "loss"},
        {"NUM_SPECULATIVE_TOKEN": "1024"},
        {"image": "/images/sk-hynix-nccl-tests-cuda12-build-2026-03-01.sqsh"},
        {"url": "ssh://git@example.org/x.git"},
        {"pooling_token": "mean"},
        {"API_KEY": "$OTHER"},
        {"image": "docker://nvcr.io/nvidia/nemo:24.09"},
        {"arguments": "--max-tokens 4096 --key value --pass 2"},
    ],
    ids=repr,
)
def test_ordinary_settings_stay(setting):
    assert credentials.mask(setting) == setting


@pytest.mark.parametrize(
    "text",
    [
        f"srun --export=ALL,HF_TOKEN={SECRET},A=1",
        f"serve --api-key {SECRET} --port 1",
        f"serve --api-key='{SECRET} too'",
        f'bash -c "run DB_PASSWORD=\\"{SECRET}\\""',
        f"https://oauth2:{SECRET}@example.org/repo.git",
        f"https://{SECRET}@example.org/simple",
        f"https://example.org/x?X-Amz-Signature={SECRET}&token=s3cr3t",
        f"curl -H 'Authorization: Bearer {SECRET}'",
        f"1,\"{{'extra_env_vars.HF_TOKEN': '{SECRET}",
        f'{{"password": "{SECRET}"}}',
        f'1,"{{""api_key"": ""{SECRET}""}}"',
    ],
)
def test_secrets_within_text(text):
    masked = credentials.mask_text(text)
    assert "s3cr3t" not in masked
    assert credentials.mask_text(masked) == masked


def test_values_with_the_shape_of_a_token_stay_distinct_unless_their_name_is_well_known():
    tokens = [f"hf_{letter * 34}" for letter in "ab"]
    masked = [credentials.mask_text(f"run /models/{token}") for token in tokens]
    assert masked[0] != masked[1]
    assert "hf_" not in "".join(masked)
    assert {credentials.mask_text(f"run --hf-token {token}") for token in tokens} == {"run --hf-token ***"}


def test_secrets_in_keys_and_labels():
    masked = credentials.mask({f"--hf-token={SECRET}": "", f"--password {SECRET}": ""})
    assert list(masked) == ["--hf-token=***", f"--password {credentials.stand_in('', SECRET)}"]
    assert labels.parse([f"WANDB_API_KEY={SECRET}", "driver=570"]) == "WANDB_API_KEY=***,driver=570"


def test_a_placeholder_for_a_credential_hides_no_other_setting():
    found = {}
    credentials.mask({"OPENAI_API_KEY": "dummy"}, found)
    assert credentials.mask_text("export LOAD_FORMAT=dummy", found) == "export LOAD_FORMAT=dummy"


def test_a_cloudai_sweep_stores_none_and_a_rotation_costs_no_hit(store):
    def sweep(case, token, other=SECRET):
        test = {
            "extra_env_vars": {"HF_TOKEN": token, "DB_PASSWORD": other, "MAX_TOKENS": "4096"},
            "cmd_args": {"hf_token": token, "more": f"-x {other}"},
            "git_repos": [{"url": f"https://me:{other}@example.org/x.git"}],
        }
        variables = {"NGC_API_KEY": f"{token}-n", "SSH_PRIVATE_KEY": f"first line\n{other}-2"}
        Sweep(
            "results", case=case, definition=test, variables=variables, srun_args=f"--export=WANDB_API_KEY={token}-w"
        ).add({"tp": 1}, 0.5)

    sweep("train", f"{SECRET}-1")
    sweep("rotated", f"{SECRET}-2")
    sweep("other", f"{SECRET}-1", "another-s3cr3t-value")
    config = write_config("config", cmd_args={"tp": [1]}, extra_env_vars={"HF_TOKEN": SECRET})
    write(config / "system.toml", f'global_env_vars = {{ MY_TOKEN = "{SECRET}" }}\n', "a")
    store.ingest("results", config=config)
    other, rotated, train = store.sql("SELECT job_key, scope, config FROM trials ORDER BY run").fetchall()
    assert rotated == train
    assert (other[0] != train[0], other[1] != train[1]) == (True, True)
    assert json.loads(train[2])["extra_env_vars.MAX_TOKENS"] == "4096"
    exported = cli("export", "train", "--format", "toml").stdout
    assert "fill these in again" in exported
    assert "s3cr3t" not in stored_text(store) + exported


def test_rows_store_none_however_they_arrive(store):
    lines = "".join(f"{step},\"{{'extra_env_vars.MY_TOKEN': '{SECRET}-{step}'}}\",0.5,[12345]\n" for step in (1, 2))
    for size in (len(lines) - 30, len(lines) - 1, len(lines) - 30, len(lines)):
        write("results/trajectory.csv", HEADER + lines[:size])
        store.ingest("results")
    assert store.sql(
        "SELECT count(*), count(DISTINCT identity), count(DISTINCT action), max(attempt) FROM trials"
    ).fetchall() == [(2, 2, 2, 1)]
    assert "s3cr3t" not in stored_text(store)


def test_a_recorded_trial_stores_none_and_is_found_and_mirrored(store):
    run = store.trajectory("run", "scope", iteration_dir="out")
    action = {"tp": 1, "api_key": SECRET}
    run.append(action=action, reward=0.5, observation=[], env_params={"HF_TOKEN": SECRET})
    run.append(action={"tp": 2}, env_params={"a": 1}, status="failed", error=f"401 for HF_TOKEN={SECRET}")
    assert run.find(action, env_params={"HF_TOKEN": SECRET}).env_params == {"HF_TOKEN": "***"}
    assert run.find(action | {"api_key": "another"}, env_params={"HF_TOKEN": SECRET}) is None
    store.ingest("out")
    assert column(store, "SELECT count(*) FROM trials") == [2]
    assert "s3cr3t" not in stored_text(store) + Path("out/trajectory.csv").read_text()
