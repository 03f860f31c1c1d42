"""`tensortap profile`."""

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_summary


def profile(
    model: options.ModelArgument,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    fill: options.Fill = "ones",
    seed: options.Seed = 0,
    plugins: options.Plugins = None,
    target: options.Target = "host",
    precision: options.PrecisionName = None,
    overflow: options.Overflow = "inf",
    keep_fp32: options.KeepFp32 = None,
    no_mem_reuse: options.NoMemReuse = False,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    dump: options.Dump = False,
    dump_only: options.DumpOnly = None,
    form: options.Format = "table",
    json: options.Json = False,
    blocks: options.Blocks = None,
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    workers: options.Workers = None,
    dashboard: options.Dashboard = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Run a model, and print the figures of every tensor.

    Example: tensortap profile model.onnx -i inputs.npz --precision fp16 --dump -o run.zarr
    """
    from tensortap.workflows.profile import Profiler
    from tensortap.workflows.readers.arrays import read_inputs

    with Profiler(
        model,
        target=target,
        precision=precision,
        overflow=overflow,
        keep_fp32=keep_fp32 or (),
        mem_reuse=not no_mem_reuse,
        blocks=blocks,
        memory_limit=memory_limit,
        threads=threads,
        workers=workers,
        dashboard=dashboard,
        scheduler=scheduler,
    ) as profiler:
        run = profiler.run(
            read_inputs(inputs or (), profiler.input_names),
            shapes=options.parse_shapes(shapes),
            fill=fill,
            seed=seed,
            output=output,
            dump=dump or None,
            dump_only=dump_only or (),
            overwrite=overwrite,
        )
    print_summary(run._summary, form, json)
