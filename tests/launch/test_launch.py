"""The launchers, against stand-ins that really execute the commands they are given."""

import contextlib
import os
import pathlib
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hosts' scripts need Linux")

ROOT = pathlib.Path(__file__).parents[2]
SECRET = "hf_s3cr3t"
RUN = ["run", "quickstart", "--workdir", "gs://bucket/run"]
LAUNCHERS = {
    "tpu": "tpu.sh --name slice --zone z",
    "xpk": "xpk.sh --name job --cluster c --zone z --tpu-type v6e-16 --repository registry/image",
    "slurm": "slurm.sh --nodes 2 --gpus h100:4 --time 4:00:00",
    "gpu": "gpu.sh",
    "docker": "gpu.sh --docker",
}
HOSTS = {"tpu": 2, "xpk": 1, "slurm": 2, "gpu": 1, "docker": 1}
each_launcher = pytest.mark.parametrize("launcher", LAUNCHERS)

# Nothing else is on the PATH, so no test can reach a real gcloud or docker.
TOOLS = (
    "bash basename cat cksum cp date dirname env flock gzip id ln mkdir mktemp mv printenv rm sed "
    "seq setsid sleep tail tar true"
)
STAND_INS = {
    "jaxplan": r"""
        if [[ $1 == preflight ]]; then
          [[ -z $REAL_PYTHON ]] || exec "$REAL_PYTHON" -P -m jaxplan "$@"
          exit
        elif [[ $1 == data ]]; then
          echo "$* ${JAXPLAN_MULTIHOST:-alone}" >>"$WORLD/downloads"
          [[ -e $WORLD/offline ]] && echo "Can't download" >&2 && exit 1
          mkdir "$HOME/data" 2>/dev/null && exit
          echo "$HOME/data already exists." >&2
          exit 2
        fi
        record=$WORLD/runs/$$
        trap 'echo >"$record.saved"; exit 143' TERM
        env -0 >"$record.env"
        printf '%s\0' "$@" >"$record.argv"
        echo "jaxplan speaks"
        while [[ -e $WORLD/hold ]]; do sleep 0.02; done
        exit "$(cat "$WORLD/status" 2>/dev/null || echo 0)"
    """,
    **dict.fromkeys(
        ("python3.11", "python3.12"),
        r"""[[ $1 == -c ]] || { mkdir -p "$4/bin"; ln -s "$WORLD/pip" "$4/bin"; }""",
    ),
    "../pip": r"""
        [[ -e jaxplan/__init__.py ]] && ln -sf "$WORLD/bin/jaxplan" "$WORLD/bin/python" "${0%/*}"
    """,
    "python": r"""[[ $1 == *secret.py ]] && cat "$WORLD/$3.env" || [[ $2 == spacy ]]""",
    "apt-get": "",
    "sudo": r"""exec "${@:2}" """,
    # Like the real one, it repeats a command whose connection dropped.
    "gcloud": r"""
        workers="0 1" pids=()
        for word; do
          case $word in
            --worker=[0-9]) workers=${word#*=} ;;
            --command=*) command=${word#*=} ;;
          esac
        done
        if [[ $1 == secrets ]]; then
          [[ $2 != versions ]] || cat >"$WORLD/$4.env"
          exit
        fi
        [[ $4 == describe ]] && printf '2\tv6e-16\n' && exit
        for worker in $workers; do
          home=$WORLD/host$worker
          mkdir -p "$home" && cd "$home"
          remote() { env -i "HOME=$home" "PATH=$PATH" "WORLD=$WORLD" /bin/sh -c "$command"; }
          if [[ $4 == scp ]]; then cp -r "$5" .
          elif [[ -e $WORLD/flaky ]]; then remote; remote
          else remote; fi &
          pids+=($!)
        done
        for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
        exit "${status:-0}"
    """,
    # XPK pastes the command into a YAML block, in a subshell to which it passes SIGTERM.
    "xpk": r"""
        for word; do
          case $word in
            --command=*) command=${word#*=} ;;
          esac
        done
        printf '%s\n' "$@" >"$TMPDIR/manifest"
        [[ $command != *[![:print:]]* ]] || exit 99
        for expanded in '$(' '$$'; do [[ $command != *"$expanded"* ]] || exit 99; done
        command=${command//\/app\//$WORLD/app/}
        exec env -i "HOME=$HOME" "PATH=$PATH" "WORLD=$WORLD" bash -c "
          trap 'kill -TERM \$!' TERM; echo \$\$ >\"\$WORLD/leader\"
          ($command) & wait \$!; wait \$!"
    """,
    "sbatch": r"""
        while [[ $1 == --* ]]; do
          case $1 in
            --nodes=*) export SLURM_JOB_NUM_NODES=${1#*=} ;;
            --cpus-per-task=*) export SLURM_CPUS_PER_TASK=${1#*=} ;;
          esac
          shift
        done
        cp "$1" "$WORLD/spooled"
        echo $$ >"$WORLD/leader"
        SLURM_JOB_ID=7 exec "$WORLD/spooled" "${@:2}"
    """,
    "srun": r"""
        while [[ $1 == --* ]]; do shift; done
        for _ in $(seq "$SLURM_JOB_NUM_NODES"); do "$@" & pids+=($!); done
        echo "${pids[*]}" >"$WORLD/tasks"
        for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
        exit "${status:-0}"
    """,
    "scancel": r"""kill -TERM $(<"$WORLD/tasks")""",
    "scontrol": "",
    "docker": r"""
        [[ $1 == run ]] || exit 0
        shift
        program=jaxplan
        while [[ $1 == --* ]]; do
          case $1 in
            --env=*) name=${1#*=}; inside+=("$name=${!name}") ;;
            --entrypoint=*) program=${1#*=} ;;
          esac
          shift
        done
        shift
        [[ $program == jaxplan ]] || set -- "$WORLD$1" "${@:2}"
        exec env -i "PATH=$PATH" "WORLD=$WORLD" "${inside[@]}" "$program" "$@"
    """,
}


class World:
    """A checkout, a home and some hosts, in one folder."""

    def __init__(self, path, programs):
        self.path = path
        self.checkout = path / "my 'checkout'"
        shutil.copytree(ROOT / "launch", self.checkout / "launch")
        files = ("pyproject.toml", "constraints.txt", "README.md", "jaxplan/__init__.py")
        for name in (*files, "configs/a.py"):
            (self.checkout / name).parent.mkdir(exist_ok=True)
            (self.checkout / name).touch()
        (path / "app").symlink_to(self.checkout)
        shutil.copytree(programs, path, symlinks=True, dirs_exist_ok=True)
        (self.checkout / ".venv/bin").mkdir(parents=True)
        (self.checkout / ".venv/bin/jaxplan").symlink_to(path / "bin/jaxplan")
        for name in ("runs", "home", "tmp"):
            (path / name).mkdir()
        self.env = {
            "PATH": f"{path}/bin",
            "HOME": f"{path}/home",
            "TMPDIR": f"{path}/tmp",
            "WORLD": str(path),
            "LC_ALL": "C.UTF-8",
            "HF_TOKEN": SECRET,
        }
        self.started = []

    def start(self, launcher, *words):
        script, *options = LAUNCHERS.get(launcher, launcher).split()
        process = subprocess.Popen(
            [self.checkout / "launch" / script, *options, *words],
            cwd=self.checkout,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def launch(self, launcher, *words, status=0):
        return finish(self.start(launcher, *words), status)

    def hold(self, launcher):
        """Starts a run that goes on until it is stopped."""
        (self.path / "hold").touch()
        process = self.start(launcher, "--", *RUN)
        wait_for(lambda: len(self.records("argv")) == HOSTS[launcher])
        if launcher in ("gpu", "docker", "tpu"):
            assert "jaxplan speaks\n" in process.stdout
        return process

    def records(self, kind):
        files = (self.path / "runs").glob(f"*.{kind}")
        return [os.fsdecode(file.read_bytes()).split("\0")[:-1] for file in files]

    def read(self, name):
        return (self.path / name).read_text()

    def signal_leader(self, number):
        os.kill(int(self.read("leader")), number)


def finish(process, status):
    output = process.communicate(timeout=20)[0]
    assert process.returncode == status, output
    return output


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs") / "bin"
    folder.mkdir()
    for name in TOOLS.split():
        (folder / name).symlink_to(shutil.which(name))
    for name, body in STAND_INS.items():
        log = 'printf "%s\\n" "${0##*/} $*" >>"$WORLD/calls"'
        (folder / name).write_text(f"#!{shutil.which('bash')}\n{log}\n{body}\n")
        (folder / name).chmod(0o755)
    return folder.parent


@pytest.fixture
def world(tmp_path, programs):
    world = World(tmp_path, programs)
    # Under nohup the launchers would inherit an ignored SIGHUP. A handler is not inherited.
    handler = signal.signal(signal.SIGHUP, lambda *_: None)
    yield world
    signal.signal(signal.SIGHUP, handler)
    (tmp_path / "hold").unlink(missing_ok=True)
    for process in world.started:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def nasty_arguments(seed):
    pieces = [
        *" \t\n\r'\"`$\\*?[]{}()<>|&;#~!%=,:-a1é✓\x01\x7f",
        *("$HOME", "$(id)", "$$", "${x}", "\\n", "\\x41", "'\\''", "  ", ": ", " #", "--", "%s"),
    ]
    generator = random.Random(seed)
    mixed = ["".join(generator.choices(pieces, k=generator.randrange(7))) for _ in range(150)]
    return [*RUN, *pieces, *mixed, "--help", "--dry-run", "--stop", "ends\n", ""]


@each_launcher
def test_every_host_gets_the_arguments_and_the_secrets_and_nothing_else_does(world, launcher):
    arguments = nasty_arguments(seed=launcher)
    world.env |= {"OPENAI_API_KEY": f"{SECRET} '*", "XLA_FLAGS": "--a --b=c"}
    output = world.launch(launcher, "--env", "XLA_FLAGS", "--", *arguments)

    assert world.records("argv") == [arguments] * HOSTS[launcher]
    for variables in world.records("env"):
        for name in ("HF_TOKEN", "OPENAI_API_KEY", "XLA_FLAGS"):
            assert f"{name}={world.env[name]}" in variables
        assert ("JAXPLAN_MULTIHOST=1" in variables) == (launcher in ("tpu", "xpk", "slurm"))
        assert ("JAX_LOCAL_DEVICE_IDS=0,1,2,3" in variables) == (launcher == "slurm")
    assert "jaxplan speaks" in output
    assert SECRET not in output
    for file in world.path.rglob("*"):
        if file.is_file() and not file.is_symlink() and file.suffix != ".env":
            assert SECRET.encode() not in file.read_bytes(), file


@each_launcher
def test_a_dry_run_needs_no_program_and_changes_nothing(world, launcher):
    for name in ("gcloud", "xpk", "sbatch", "docker"):
        (world.path / "bin" / name).unlink()
    (world.path / "calls").touch()
    before = sorted(world.path.rglob("*"))
    output = world.launch(launcher, "--dry-run", "--get-data=alfworld", "--", *RUN)
    assert " ".join(RUN) in output
    assert "alfworld" in output
    assert SECRET not in output
    assert sorted(world.path.rglob("*")) == before
    assert world.launch(launcher, "--help").startswith("Usage: launch/")


def test_a_dry_runs_line_can_be_pasted_into_a_shell(world):
    arguments = nasty_arguments(seed=0)
    process = world.start("gpu", "--dry-run", "--venv=/v", "--", *arguments)
    line = process.stdout.buffer.read()
    printed = subprocess.check_output(["sh", "-c", b"printf '%s\\0' " + line])
    assert os.fsdecode(printed).split("\0")[3:-1] == ["/v/bin/jaxplan", *arguments]


@each_launcher
def test_data_comes_first_and_a_second_launch_reuses_it(world, launcher):
    words = ["--get-data", "alfworld", "--", *RUN, "--data-dir", "my data"]
    world.launch(launcher, *words)
    installs = world.read("calls").count("pip install")
    (world.path / "status").write_text("2")
    world.launch(launcher, *words, status=2)
    assert world.read("calls").count("pip install") == installs
    downloads = set(world.read("downloads").splitlines())
    assert downloads == {"data get alfworld --data-dir=my data alone"}

    (world.path / "offline").touch()
    assert "Can't download" in world.launch(launcher, *words, status=1)
    assert len(world.records("argv")) == 2 * HOSTS[launcher]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "words", "messages"),
    [
        ("gpu", "run alfworld_lama8b", ["Did you mean 'alfworld_llama8b'"]),
        ("xpk", "study seeds --config.train.epoks=1", ["Did you mean 'train.epochs'"]),
        ("tpu", "run alfworld_llama70b", ["3 things", "teacher.url", "HF_TOKEN", "does not fit"]),
    ],
)
def test_a_dry_run_refuses_what_cannot_work(world, launcher, words, messages):
    world.env |= {"REAL_PYTHON": sys.executable, "HF_TOKEN": "", "PYTHONPATH": str(ROOT)}
    words = [*words.split(), "--workdir=gs://bucket/run"]
    output = world.launch(launcher, "--dry-run", "--", *words, status=2)
    assert [message for message in messages if message not in output] == []


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["tpu", "slurm", "docker"])
def test_a_launch_sets_up_what_its_recipe_needs(world, launcher):
    world.env |= {"REAL_PYTHON": sys.executable, "PYTHONPATH": str(ROOT), "MY_KEY": "k"}
    keys = ["env=webshop+scienceworld", "teacher.url=http://t/v1", "teacher.key_variable=MY_KEY"]
    words = ["run", "wkm_webshop_llama8b", "--workdir=gs://b/r", *(f"--config.{k}" for k in keys)]
    world.launch(launcher, "--", *words)
    calls = world.read("calls")
    assert re.search("(tpu|cuda),webshop,scienceworld", calls)
    programs = ["spacy download en_core_web_lg", "default-jre-headless"]
    assert all(each in calls for each in programs) or "PROGRAMS=en_core_web_lg,java" in calls
    assert {line.rpartition(" ")[0] for line in world.read("downloads").splitlines()} == {
        "data get webshop --size=full",
        "data get scienceworld",
    }
    assert {"MY_KEY=k" in variables for variables in world.records("env")} == {True}


def test_a_slice_s_log_has_every_host(world):
    assert world.launch("tpu", "--", *RUN).count("jaxplan speaks") == 2


@pytest.mark.parametrize("launcher", ["tpu", "gpu", "docker"])
def test_a_run_outlives_its_connection_and_saves_when_stopped(world, launcher):
    process = world.hold(launcher)
    os.killpg(process.pid, signal.SIGHUP)
    process.wait(20)
    assert "still going" in world.launch(launcher, "--", *RUN, status=2)
    world.launch(launcher, "--stop")
    assert len(world.records("saved")) == len(world.records("argv")) == HOSTS[launcher]
    assert "jaxplan speaks" in world.launch(launcher, "--logs", status=143)


def test_a_repeated_ssh_command_starts_no_second_run(world):
    (world.path / "flaky").touch()
    world.launch("tpu", "--", *RUN)
    assert world.records("argv") == [RUN, RUN]


def test_sigterm_to_the_gpu_launcher_reaches_jaxplan(world):
    process = world.hold("gpu")
    process.terminate()
    finish(process, 143)
    assert len(world.records("saved")) == 1


def test_sigterm_to_a_pod_reaches_jaxplan(world):
    process = world.hold("xpk")
    world.signal_leader(signal.SIGTERM)
    finish(process, 143)
    assert len(world.records("saved")) == 1


@pytest.mark.parametrize(("restarts", "requeued"), [("0", True), ("20", False)])
def test_slurm_saves_and_requeues_before_the_time_limit(world, restarts, requeued):
    world.env["SLURM_RESTART_COUNT"] = restarts
    process = world.hold("slurm")
    world.signal_leader(signal.SIGUSR1)
    finish(process, 143)
    assert len(world.records("saved")) == 2
    assert "--signal=B:USR1@300" in world.read("calls")
    assert ("scontrol requeue 7" in world.read("calls")) == requeued


def test_a_cancelled_slurm_job_saves_and_stays_cancelled(world):
    process = world.hold("slurm")
    world.signal_leader(signal.SIGTERM)
    subprocess.run([world.path / "bin/scancel"], env=world.env, check=True)
    finish(process, 143)
    assert len(world.records("saved")) == 2
    assert "scontrol" not in world.read("calls")


def test_docker_mounts_a_workdir_outside_the_current_folder(world):
    workdir = world.path / "elsewhere/run"
    world.launch("docker", "--", "run", "quickstart", f"--workdir={workdir}")
    assert workdir.is_dir()
    assert f" --volume={workdir}:{workdir} " in world.read("calls")


@pytest.mark.parametrize(
    ("launcher", "words", "message"),
    [
        ("tpu.sh", "--name slice -- run", "--zone is missing"),
        ("tpu.sh", "--name --zone z -- run", "--name needs a value"),
        ("tpu", "--project", "--project needs a value"),
        ("tpu", f"--token={SECRET} -- run", "Unknown option --token."),
        ("tpu", "run quickstart", "Put -- before"),
        ("tpu", "", "End with --"),
        ("tpu", "--", "End with --"),
        ("tpu", "--stop -- run", "only one of"),
        ("tpu", "--dry-run=no -- run", "takes no value"),
        ("tpu", "-- run r --workdir runs/a", "must all see one workdir"),
        ("tpu", f"--env KEY={SECRET} -- run", "name of an exported variable"),
        ("tpu", f"--env {SECRET} -- run", "name of an exported variable"),
        ("xpk", "--image i -- run", "either --repository"),
        ("xpk", "--name My_Job -- run", "--name must be"),
        ("xpk", "-- run r --workdir=runs/a", "goes with the pod"),
        ("xpk", f"-- run r --config.teacher.url=u?key={SECRET}", "holds the value of HF_TOKEN"),
        ("slurm", "--gpus many -- run", "--gpus must be"),
        ("slurm", "--venv nowhere -- run", "has no bin/jaxplan"),
        ("docker", "--venv v -- run", "only one of"),
        ("gpu", "--logs", "No such run"),
    ],
)
def test_a_mistake_gets_one_line(world, launcher, words, message):
    output = world.launch(launcher, *words.split(), status=2)
    assert message in output
    assert output.count("\n") == 1
    assert SECRET not in output
    assert not world.records("argv")


@pytest.mark.parametrize(
    ("launcher", "program"),
    [("tpu", "gcloud"), ("xpk", "xpk"), ("slurm", "sbatch"), ("docker", "docker")],
)
def test_a_missing_program_is_named_before_anything_runs(world, launcher, program):
    (world.path / "bin" / program).unlink()
    assert f"{program} is not on the PATH" in world.launch(launcher, "--", *RUN, status=2)
    assert not (world.path / "calls").exists()


def test_the_image_may_have_each_file_that_it_copies():
    copies = re.findall(r"^COPY (.+) \S+$", (ROOT / "launch/Dockerfile").read_text(), re.MULTILINE)
    copied = {path for line in copies for path in line.split()} - {"."}
    allowed = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert "launch/programs.sh" in copied
    assert copied <= set(allowed)
    assert all((ROOT / path).exists() for path in allowed)
