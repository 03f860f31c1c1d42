"""`tensortap profile`."""

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_summary
from tensortap.workflows.cli.progress import wait_for_interrupt


def profile(
    model: options.ModelArgument,
    inputs: options.Inputs = None,
    sample: options.Sample = None,
    shapes: options.Shapes = None,
    fill: options.Fill = "ones",
    seed: options.Seed = 0,
    plugins: options.Plugins = None,
    size: options.Size = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    channel_order: options.ChannelOrder = None,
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
    dashboard_address: options.DashboardAddress = None,
    keep_open: options.KeepOpen = False,
    scheduler: options.Scheduler = None,
    preload: options.Preload = None,
) -> None:
    """Run a model, and print the figures of every tensor.

    Example: tensortap profile model.onnx -i inputs.npz --precision fp16 --dump -o run.zarr
    """
    from tensortap.workflows.profile.profiler import Profiler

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
        dashboard=dashboard_address or dashboard or keep_open,
        scheduler=scheduler,
        preload=preload,
    ) as profiler:
        run = profiler.run(
            inputs,
            sample=sample,
            size=size,
            scale=scale,
            mean=mean,
            std=std,
            channel_order=channel_order,
            shapes=options.parse_shapes(shapes),
            fill=fill,
            seed=seed,
            output=output,
            dump=dump or None,
            dump_only=dump_only or (),
            overwrite=overwrite,
        )
        print_summary(run._summary, form, json)
        if keep_open:
            wait_for_interrupt()
