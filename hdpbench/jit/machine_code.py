"""Compilation of generated LLVM IR for the CPU that Numba targets."""

from llvmlite import binding, ir
from numba.core.registry import cpu_target


def compile_module(module: ir.Module, optimize: bool = False) -> binding.ExecutionEngine:
    """The code lives as long as the engine. With `optimize`, stack variables move to registers."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=True)
    parsed = binding.parse_assembly(str(module))
    if optimize:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return engine
