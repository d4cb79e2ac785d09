# Draws the workspace's figures.csv as chart.png.
cd system('printf %s "$WARMCRON_WORKSPACE"')
set terminal pngcairo size 900,500 noenhanced
set output "chart.png"
set datafile separator comma
set style fill solid noborder
set boxwidth 0.6
set yrange [0:*]
set offsets 0.5, 0.5, 0, 0
set border 3
set tics nomirror
set grid ytics
set key above autotitle columnheader
plot "figures.csv" using 0:2:xtic(1) with boxes linecolor "#3b6fd4"
print "Saved as chart.png."
