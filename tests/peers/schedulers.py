"""Real one-node Slurm and Grid Engine, in a network namespace that has only loopback."""

import getpass
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.peers.places import Missing

MAX_ARRAY = 4  # small, so that the tests meet the limit


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


class Cluster:
    def __init__(self, root, holder):
        self.root = root
        self.enter = ["nsenter", "-t", str(holder), "--net", "--uts"]
        self.env = os.environ | {
            "SLURM_CONF": f"{root}/slurm.conf",
            "SGE_ROOT": str(root),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "16444",
            "SGE_EXECD_PORT": "16445",
        }

    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": self.env} | options
        return subprocess.Popen([*self.enter, *map(str, command)], stdin=subprocess.DEVNULL, **options)

    def ask(self, *command):
        return self.start(*command).communicate(timeout=240)[0]

    def daemon(self, *command):
        with (self.root / "daemons.log").open("a") as log:
            assert self.start(*command, stdout=log).wait(60) == 0, (self.root / "daemons.log").read_text()


class Slurm(Cluster):
    launcher, programs = "slurm.pl", ("slurmctld", "slurmd", "munged", "sbatch")

    def boot(self):
        root, user = self.root, getpass.getuser()
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": 16817,
            "SlurmdPort": 16818,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": user,
            "SlurmdUser": user,
            "AuthInfo": f"socket={root}/munge",
            "MailProg": "/bin/true",
            "StateSaveLocation": root / "state",
            "SlurmdSpoolDir": root / "spool",
            "SlurmctldPidFile": root / "ctld.pid",
            "SlurmdPidFile": root / "d.pid",
            "SlurmctldLogFile": root / "ctld.log",
            "SlurmdLogFile": root / "d.log",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "DefMemPerCPU": 500,
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            "ReturnToService": 2,
            "KillWait": 2,
            "MaxArraySize": MAX_ARRAY + 1,
            "NodeName": "localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000",
            "PartitionName": "main Nodes=localhost Default=YES State=UP MaxTime=60",
        }
        lines = [*(f"{key}={value}\n" for key, value in settings.items()), "PartitionName=other Nodes=localhost\n"]
        (root / "slurm.conf").write_text("".join(lines))
        self.daemon("mungekey", "-c", "-k", root / "key")
        files = (f"--{name}-file={root}/munge.{name}" for name in ("pid", "log", "seed"))
        self.daemon("munged", f"--key-file={root}/key", f"--socket={root}/munge", *files)
        self.daemon("slurmctld")
        self.daemon("slurmd", "-N", "localhost")
        wait_for(lambda: self.ask("sinfo", "-h", "-o", "%t").strip() == "idle")

    def jobs(self):
        return sorted(set(self.ask("squeue", "-h", "-o", "%F").split()))

    def cancel(self, job, task):
        self.ask("scancel", f"{job}_{task}")

    def release(self, job):
        self.ask("scontrol", "release", job)

    def describe(self, job):
        return self.ask("scontrol", "show", "job", job)

    request_marks = ("MinMemoryNode=200M", "CPUs/Task=2", "ArrayTaskThrottle=1")


class GridEngine(Cluster):
    launcher, programs = "queue.pl", ("sge_qmaster", "sge_execd", "qsub")

    def boot(self):
        root, share, tools = self.root, Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")

        def edited(text, name, **changes):
            for key, value in changes.items():
                text = re.sub(rf"(?m)^{key} .*", f"{key} {value}", text)
            (root / name).write_text(text.replace("/var/spool/gridengine", str(root)))
            return root / name

        for folder in ("default/common", "spooldb", "qmaster/job_scripts", "execd"):
            (root / folder).mkdir(parents=True)
        for name in ("bin", "lib", "util", "utilbin"):
            (root / name).symlink_to(f"/var/lib/gridengine/{name}")
        edited((share / "default-bootstrap").read_text(), "default/common/bootstrap", admin_user="none")
        (root / "default/common/act_qmaster").write_text("localhost\n")
        quiet = {
            "mailer": "/bin/true",
            "administrator_mail": "none",
            "login_shells": "none",
            "load_report_time": "00:00:05",
        }
        settings = edited(
            (share / "default-configuration").read_text(),
            "global",
            **quiet,
            min_uid=0,
            min_gid=0,
            max_aj_tasks=MAX_ARRAY,
        )
        self.daemon(tools / "spoolinit", "berkeleydb", "libspoolb", root / "spooldb", "init")
        resources = share / "util/resources"
        for pair in (
            ("configuration", settings),
            ("complexes", resources / "centry"),
            ("usersets", resources / "usersets"),
            ("managers", getpass.getuser()),
        ):
            self.daemon(tools / "spooldefaults", *pair)
        self.daemon("sge_qmaster")
        wait_for(lambda: self.ask("qconf", "-sh").strip() == "localhost")
        self.ask("qconf", "-as", "localhost")
        self.ask(
            "qconf",
            "-Msconf",
            edited(
                self.ask("qconf", "-ssconf"),
                "scheduler",
                schedule_interval="0:0:1",
                flush_submit_sec=1,
                flush_finish_sec=1,
            ),
        )
        parallel = {
            "pe_name": "smp",
            "slots": 99,
            "allocation_rule": "$pe_slots",
            "control_slaves": "FALSE",
            "job_is_first_task": "TRUE",
            "urgency_slots": "min",
            "accounting_summary": "FALSE",
        } | dict.fromkeys(["user_lists", "xuser_lists", "start_proc_args", "stop_proc_args", "qsort_args"], "NONE")
        self.ask("qconf", "-Ap", edited("".join(f"{key} {value}\n" for key, value in parallel.items()), "smp"))
        queue = {
            "qname": "all.q",
            "hostlist": "localhost",
            "slots": 4,
            "pe_list": "smp",
            "load_thresholds": "NONE",
            "tmpdir": root / "execd",
            "h_rt": "1:00:00",
        }
        self.ask("qconf", "-Aq", edited(self.ask("qconf", "-sq"), "queue", **queue))
        self.daemon("sge_execd")
        wait_for(lambda: re.search(r"(?m)all\.q.*lx-\w+ *$", self.ask("qstat", "-f")))

    def jobs(self):
        return sorted(set(re.findall(r"(?m)^ *(\d+) ", self.ask("qstat"))))

    def cancel(self, job, task):
        self.ask("qdel", job, "-t", task)

    def release(self, job):
        self.ask("qrls", job)

    def describe(self, job):
        return " ".join(self.ask("qstat", "-j", job).split())

    request_marks = ("mem_free=200M", "smp range: 2", "concurrency: 1")


@contextmanager
def running(kind, root):
    if os.geteuid() or not all(map(shutil.which, [*kind.programs, "ip", "unshare", "nsenter"])):
        raise Missing(f"needs root and Debian's {kind.__name__} packages (see docs/development.md)")
    # Slurm cannot resolve 127.0.0.1 until loopback has a second address.
    script = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost && echo ready && exec cat"
    holder = subprocess.Popen(
        ["unshare", "--net", "--uts", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    if holder.stdout.readline() != b"ready\n":
        raise Missing("needs the right to make a network namespace")
    namespace = os.readlink(f"/proc/{holder.pid}/ns/net")
    assert namespace != os.readlink("/proc/self/ns/net")
    try:
        cluster = kind(root, holder.pid)
        cluster.boot()
        yield cluster
    finally:
        for process in psutil.process_iter():  # exactly those that live in our namespace
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/net") == namespace:
                    process.kill()
        holder.wait()
