"""Counts what a stacked worker compiles and computes, and lowers its programs for replay on another device.

    python benchmarks/stacking.py count SPACE [--data TABLE] [--stack 64] [--trials 200] [--tflops 20]
    python benchmarks/stacking.py lower SPACE --out DIR [--data TABLE] [--slots 5 20 80]

`count` drives one worker with random trials, and prunes half of them at each rung. With `--tflops`, the stacks
are sized as on a device of that speed, and the programs are compiled and called but run no steps.

`lower` writes what benchmarks/replay.py runs: each planned network's
StableHLO for each slot count, the arguments of five members, and the weights that they reach on this machine.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import tensorflow as tf

from paretune.config.loading import load_config
from paretune.config.search_space import SearchSpace
from paretune.data.problem import load_problem
from paretune.search.default_space import fill_default_space
from paretune.search.problem_size import measure_problem
from paretune.training import factory, job_runner
from paretune.training.device import configure_device
from paretune.training.job_runner import JobRunner
from paretune.training.jobs import (
    Failure,
    TrainingJob,
    WorkerCommands,
    WorkerContext,
    is_intermediate,
    make_fold_jobs,
)
from paretune.training.train_function import TrainFunction
from paretune.training.trainer import VectorizedTrainer
from paretune.user_code import UserCode

LOWERED_MEMBER_COUNT = 5
LOWERED_EPOCH_COUNT = 12


def load_context(arguments):
    problem = load_problem(load_config(arguments.space), arguments.space.parent, arguments.data)
    config, _ = fill_default_space(problem.config, measure_problem(problem.dataset, arguments.seconds))
    code = UserCode.read(config.code_references, arguments.space.parent)
    return WorkerContext(problem.dataset, config, code)


def generate_jobs(context):
    space, rng = SearchSpace(context.config), np.random.default_rng(1)
    while True:
        config = space.to_trial_config(space.sample(rng))
        fold_jobs = make_fold_jobs(config, context.dataset.get_splits("search"), 0)
        stride = fold_jobs[0].validation_stride
        rung_epochs = {config.epochs // divisor // stride * stride for divisor in (4, 2)} - {0}
        yield TrainingJob(
            fold_jobs, tuple(sorted(rung_epochs)) if context.config.search.early_stopping else ()
        )


def simulate_device(tflops):
    call = TrainFunction.__call__

    def call_without_steps(function, arguments):
        data, layout, params, schedule, state = arguments
        return call(function, (data, layout, params, schedule._replace(round_count=tf.constant(0)), state))

    factory.measure_flops_per_second = lambda: tflops * 1e12
    job_runner.STEP_SECONDS = job_runner._CALL_SECONDS = (
        1000  # calls then end only at a rung or at their capacity
    )
    TrainFunction.__call__ = call_without_steps


def count_work(context, arguments):
    runner, jobs = JobRunner(context, stack_size=arguments.stack), enumerate(generate_jobs(context))
    rng, commands, started_count, ended_count, free_slot_count = (
        np.random.default_rng(2),
        WorkerCommands(),
        0,
        0,
        1,
    )
    while ended_count < arguments.trials:
        commands.start = dict(
            next(jobs) for _ in range(min(free_slot_count, arguments.trials - started_count))
        )
        started_count += len(commands.start)
        update = runner.step(commands)
        commands, free_slot_count = WorkerCommands(), update.free_slot_count
        for job_id, result in update.results.items():
            if isinstance(result, Failure):
                raise SystemExit(result.traceback)
            if is_intermediate(result) and rng.random() < 0.5:
                commands.cancel.append(job_id)
            ended_count += job_id in commands.cancel or not is_intermediate(result)
    stats = runner.factory.stats
    return {
        "programs_compiled": stats.program_count,
        "slots": [stack.slot_count for stack in runner.factory.stacks.values()],
        "padded_over_real_flops": round(stats.padded_flops / stats.unpadded_flops, 2)
        if stats.unpadded_flops
        else 1,
        "slots_in_use": round(stats.member_step_count / stats.slot_step_count, 2),
        "host_calls_per_trial": round(stats.call_count / arguments.trials, 1),
        "folds_uploaded": runner.factory.fold_cache.upload_count,
    }


def lower_programs(context, arguments):
    tf.config.experimental.enable_tensor_float_32_execution(False)  # as on a GPU worker
    arguments.out.mkdir(parents=True, exist_ok=True)
    trainer_factory, members = factory.TrainerFactory(context, stack_size=2), {}
    for job, _ in zip(generate_jobs(context), range(60), strict=False):
        if job.fold_jobs[0].epochs >= LOWERED_EPOCH_COUNT:
            (binding,) = trainer_factory.start_folds(job.fold_jobs[:1])
            members.setdefault(binding.trainer, []).append(binding.fold)
    return [lower_stack(stack, folds, arguments) for stack, folds in members.items()]


def lower_stack(stack, folds, arguments):
    folds = (folds * LOWERED_MEMBER_COUNT)[:LOWERED_MEMBER_COUNT]
    weight_count, steps_per_epoch = sum(stack.layout.sizes), folds[0].sampler.steps_per_epoch

    def prepare_call(slot_count, epoch_count):
        original = stack.function
        function = TrainFunction(original.network, original.layout, original.losses, original.config)
        trainer = VectorizedTrainer(
            function,
            stack.layout,
            None,
            step_seconds=0,
            slot_count=slot_count,
            table_count=min(slot_count, 5),
        )
        round_ends = steps_per_epoch * np.arange(1, epoch_count + 1)
        members = folds[:slot_count]
        return function, trainer.make_arguments(
            members, round_ends, np.ones((epoch_count, len(members)), bool)
        )

    function, call_arguments = prepare_call(LOWERED_MEMBER_COUNT, LOWERED_EPOCH_COUNT)
    tensors = tf.nest.flatten(call_arguments)
    data, layout, params, schedule, state = call_arguments
    one_epoch, _ = function((data, layout, params, schedule._replace(round_count=tf.constant(1)), state))
    np.savez_compressed(
        arguments.out / f"{weight_count}.npz",
        *tensors,
        expected=one_epoch.optimizer.weights,
        initial=state.optimizer.weights,
        round_count_index=[tensor is schedule.round_count for tensor in tensors].index(True),
        step_count=steps_per_epoch * LOWERED_EPOCH_COUNT,
    )
    for slot_count in arguments.slots:
        function, call_arguments = prepare_call(slot_count, 1)
        (arguments.out / f"{weight_count}-{slot_count}.mlir").write_text(function.lower(call_arguments))
    return {"weights": weight_count, "slots": arguments.slots}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["count", "lower"])
    parser.add_argument("space", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seconds", type=float, default=120, help="the --time that sets the default space")
    parser.add_argument("--stack", type=int, default=64)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--tflops", type=float)
    parser.add_argument("--slots", type=int, nargs="+", default=[5, 20, 80])
    parser.add_argument("--out", type=Path, default=Path("lowered"))
    arguments = parser.parse_args()
    configure_device(1, uses_gpu=False)
    if arguments.tflops:
        simulate_device(arguments.tflops)
    run_command = count_work if arguments.command == "count" else lower_programs
    print(json.dumps(run_command(load_context(arguments), arguments)))


if __name__ == "__main__":
    main()
