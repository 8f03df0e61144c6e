"""Debian's programs, each with an input that takes two ranks a few seconds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    name: str
    kind: str
    prepare: str  # a shell script, run once for each number of ranks, which it finds in $RANKS
    command: str
    answer: str  # a pattern; its last match in the output and in `answer_file` must be the same as stock's
    tolerance: float = 1e-6
    answer_file: str = "/dev/null"


LAMMPS = "sed 's/^run.*/run 1500/' /usr/share/lammps/examples/melt/in.melt >in"

GROMACS = """
gmx -quiet solvate -cs spc216.gro -box 3.2 -o water.gro
printf '#include "oplsaa.ff/forcefield.itp"\\n#include "oplsaa.ff/spce.itp"\\n[system]\\nwater\\n[molecules]\\nSOL %d\\n' \\
    "$(grep -c OW water.gro)" >topol.top
printf '%s\\n' nsteps=600 dt=0.002 coulombtype=PME rcoulomb=0.7 rvdw=0.7 nstlog=50 >water.mdp
gmx -quiet grompp -f water.mdp -c water.gro -maxwarn 3
"""

ESPRESSO = """cat >in <<END
&control pseudo_dir='/usr/share/espresso/pseudo', disk_io='none' /
&system ibrav=1, celldm(1)=10.2, nat=8, ntyp=1, ecutwfc=30 /
&electrons conv_thr=1e-9 /
ATOMIC_SPECIES
Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS alat
$(printf 'Si %s %s %s\\n' 0 0 0  0 .5 .5  .5 0 .5  .5 .5 0  .25 .25 .25  .25 .75 .75  .75 .25 .75  .75 .75 .25)
K_POINTS automatic
3 3 3 1 1 1
END"""

NWCHEM = """cat >water.nw <<END
geometry
O 0 0 0
H 0 0.757 0.587
H 0 -0.757 0.587
end
basis
* library 6-31g*
end
tce
ccsd
tilesize 12
end
task tce energy
END"""

OPENFOAM = """
cp -r /usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity/* .
sed -i 's/(20 20 1)/(100 100 1)/' system/blockMeshDict
sed -i 's/^deltaT.*/deltaT 0.0005;/; s/^endTime.*/endTime 0.02;/; s/^writeInterval.*/writeInterval 1000;/' system/controlDict
echo "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }
numberOfSubdomains $RANKS; method simple; coeffs { n ($((RANKS / 2)) 2 1); }" >system/decomposeParDict
blockMesh && decomposePar
"""

# Lines 6, 11 and 12 are the problem's size and the grid.
HPCC = 'sed "6s/^[0-9]*/1000/; 11s/^[0-9]*/$((RANKS > 2 ? 2 : 1))/; 12s/^[0-9]*/$((RANKS > 2 ? RANKS / 2 : RANKS))/" '
HPCC += "/usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt"

PETSC = "mpicc.openmpi -O2 /usr/share/petsc/*/share/petsc/examples/src/ksp/ksp/tutorials/ex2.c -o ex2 $(pkg-config --cflags --libs PETSc)"

# Debian's own coarray programs end within milliseconds.
COARRAYS = """cat >heat.f90 <<END
program heat
  real(8) :: u(0:101, 0:33)[*], total
  u = this_image()
  do step = 1, 100000 / num_images()**2
    sync all
    if (this_image() > 1) u(:, 0) = u(:, 32)[this_image() - 1]
    if (this_image() < num_images()) u(:, 33) = u(:, 1)[this_image() + 1]
    sync all
    u(1:100, 1:32) = (u(0:99, 1:32) + u(2:101, 1:32) + u(1:100, 0:31) + u(1:100, 2:33)) / 4
    total = sum(u(1:100, 1))
    call co_sum(total)
  end do
  if (this_image() == 1) print *, 'total', total
end program
END
caf.openmpi -O2 heat.f90 -o heat"""

PROGRAMS = [
    Program("LAMMPS", "molecular dynamics", LAMMPS, "lmp -in in -log none", r"^ +250 +(\S+)"),
    Program("GROMACS", "molecular dynamics with FFTs", GROMACS, "gmx_mpi -quiet -nobackup mdrun -ntomp 1 -pin off -dlb no -notunepme",
            r"(?s)Step +Time\s+50 .*?Potential.*?\n +\S+ +\S+ +\S+ +(\S+)", 1e-4, "md.log"),
    Program("Quantum ESPRESSO", "electronic structure", ESPRESSO, "pw.x -nk 1 -in in", r"^! +total energy += +(\S+)"),
    Program("NWChem", "Global Arrays", NWCHEM, "nwchem.openmpi water.nw", r"CCSD total energy / hartree += +(\S+)"),
    Program("OpenCoarrays", "a stencil of ours on coarrays", COARRAYS, "./heat", r"total +(\S+)"),
    Program("PETSc", "sparse solver", PETSC, "./ex2 -m 500 -n 500 -ksp_type cg -pc_type jacobi -ksp_rtol 1e-12", r"iterations (\d+)", 0.01),
    Program("HPC Challenge", "FFT and dense solver", HPCC, "hpcc", r"^Success=(\d)", 0, "hpccoutf.txt"),
    Program("OpenFOAM", "CFD", OPENFOAM, "icoFoam -parallel", r"Courant Number mean: (\S+)", 1e-4),
    Program("PETSc's binary viewer", "parallel I/O", PETSC,
            "./ex2 -m 1200 -n 1200 -pc_type none -ksp_max_it 1 -viewer_binary_mpiio -ksp_view_mat binary:matrix -ksp_view_solution binary:solution",
            r"Norm of error (\S+)"),
]
