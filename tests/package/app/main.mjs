import exercise from './exercise.cjs';

exercise().then(console.log);
