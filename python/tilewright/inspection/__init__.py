"""Shows people what the compiler made. A `CompiledKernel` loads these modules when it is asked."""
