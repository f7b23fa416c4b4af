from kernelweave._cli import main

main(prog_name="kernelweave")
